from django.urls import path
from shop.views import product

from cdc_engine.contrib.django import views as cdc

urlpatterns = [
    path("products/<int:id>", product),
    path("health", cdc.health),
]
