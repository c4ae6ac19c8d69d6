import os

from django.core.asgi import get_asgi_application

from cdc_engine.contrib.django import with_engine

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
application = with_engine(get_asgi_application())
