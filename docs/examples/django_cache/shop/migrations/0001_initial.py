from django.db import migrations, models

from cdc_engine.contrib.django.operations import ReplicaIdentityFull


def key():
    return models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


def money():
    return models.DecimalField(max_digits=10, decimal_places=2)


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Product",
            [("id", key()), ("name", models.CharField(max_length=100)), ("price", money())],
        ),
        migrations.CreateModel(
            "PriceChange",
            [
                ("id", key()),
                ("product_id", models.BigIntegerField()),
                ("old", money()),
                ("new", money()),
            ],
        ),
        ReplicaIdentityFull("Product"),
    )
