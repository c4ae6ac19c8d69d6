from django.core.cache import cache
from django.http import JsonResponse
from django.shortcuts import get_object_or_404

from shop.models import Product


def product(request, id):
    def load():
        return get_object_or_404(Product.objects.values(), id=id)

    return JsonResponse(cache.get_or_set(f"product:{id}", load, timeout=3600))
