from tests.live.conftest import kept, watch

__all__ = ["kept", "watch"]
