from tests.preparation.conftest import script, toy

__all__ = ["script", "toy"]
