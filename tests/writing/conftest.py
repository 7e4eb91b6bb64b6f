from tests.own_data import load, offline, packed, stock_pets, write, written  # noqa: F401
