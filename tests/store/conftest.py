from tests.service.conftest import brisk, command, daemon, embedded, hook, stack, store  # noqa: F401
