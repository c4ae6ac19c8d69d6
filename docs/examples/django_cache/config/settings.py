import os
import secrets
from urllib.parse import unquote, urlsplit

import pymysql

pymysql.install_as_MySQLdb()
url = urlsplit(os.environ["DATABASE_URL"])
backends = {"postgres": "postgresql", "mariadb": "mysql", "sqlite": "sqlite3"}
backend = backends.get(url.scheme, url.scheme)
DATABASES = {
    "default": {
        "ENGINE": f"django.db.backends.{backend}",
        "NAME": url.path.removeprefix("/"),
        "USER": unquote(url.username or ""),
        "PASSWORD": unquote(url.password or ""),
        "HOST": url.hostname,
        "PORT": url.port,
    }
}

INSTALLED_APPS = ["shop", "cdc_engine.contrib.django"]
CDC_ENGINE = {"name": "django"}

# One worker handles each change, so the cache must be one that all of them share.
CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "cache"}
}
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
ROOT_URLCONF = "config.urls"
WSGI_APPLICATION = "config.wsgi.application"
SECRET_KEY = secrets.token_hex()  # This app signs nothing.
