from django.core.cache import cache

from cdc_engine.contrib.django import engine, exactly_once, instance
from shop.models import PriceChange, Product


@engine.on_change(Product, ops="ud")
def invalidate(event):
    cache.delete(f"product:{event.key['id']}")


@engine.on_change(Product, ops="u", columns="price")
@exactly_once
def record_price(event):
    old, new = instance(event, before=True), instance(event)
    PriceChange.objects.create(product_id=new.id, old=old.price, new=new.price)
