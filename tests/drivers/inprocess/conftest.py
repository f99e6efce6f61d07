from tests.drivers.live.conftest import kept, watch

__all__ = ["kept", "watch"]
