from django.apps import AppConfig
from django.core import checks
from django.utils.module_loading import autodiscover_modules

from cdc_engine.contrib.django.checks import check_server, check_settings


class CDCEngineConfig(AppConfig):
    name = "cdc_engine.contrib.django"
    label = "cdc_engine"
    verbose_name = "Change data capture"

    def ready(self) -> None:
        autodiscover_modules("cdc")
        checks.register(check_settings)
        checks.register(check_server, checks.Tags.database)
