from decimal import Decimal

from django.test import TestCase

from cdc_engine.contrib.django import engine
from cdc_engine.testing import deliver, event
from shop.models import PriceChange, Product


class PriceHistory(TestCase):
    def test_a_new_price_is_recorded(self):
        lamp = {"id": 1, "name": "lamp", "price": Decimal(20)}
        deliver(engine, event(Product, before=lamp, after=lamp | {"price": Decimal(25)}))
        self.assertEqual(PriceChange.objects.get().new, 25)
