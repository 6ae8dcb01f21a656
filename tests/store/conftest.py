from tests.service.conftest import brisk, daemon, embedded, hook, stack, store  # noqa: F401
