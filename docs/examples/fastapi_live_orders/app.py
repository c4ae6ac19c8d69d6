"""Live orders in the browser, from a table `orders (id primary key, customer, total, status)`.

pip install ".[fastapi,sqlalchemy]" uvicorn  # In the checkout.
DATABASE_URL=postgresql://app@localhost/shop OPS_PASSWORD=... uvicorn app:app --workers 3
"""

import os
import secrets
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from sqlalchemy import create_engine, make_url, text

from cdc_engine import Engine
from cdc_engine.contrib.fastapi import Broadcast, lifespan, status_router

engine = Engine(os.environ["DATABASE_URL"], ephemeral=True)
orders = Broadcast(engine, "orders")
app = FastAPI(lifespan=lifespan(engine))


@app.get("/orders/live")
async def live_orders():
    return orders.response()


def operator(login: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]):
    password = os.environ.get("OPS_PASSWORD")
    if not password or not secrets.compare_digest(login.password.encode(), password.encode()):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})


app.include_router(status_router(engine), prefix="/cdc", dependencies=[Depends(operator)])

url = make_url(os.environ["DATABASE_URL"])
driver = "postgresql+psycopg" if url.drivername.startswith("postgres") else "mysql+pymysql"
database = create_engine(url.set(drivername=driver), pool_pre_ping=True)


@app.get("/orders")
def latest_orders():
    query = text("SELECT id, customer, total, status FROM orders ORDER BY id DESC LIMIT 50")
    with database.connect() as connection:
        return [{**row, "total": str(row["total"])} for row in connection.execute(query).mappings()]


@app.get("/")
def index():
    return FileResponse(Path(__file__).with_name("index.html"))
