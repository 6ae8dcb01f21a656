from truckroll.cli.common import Config


def command(config: Config = None) -> None:
    """Run the daemon. With no broker in the settings, it starts its own on loopback."""
    import signal

    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the daemon listens for it, it would end the process

    import asyncio

    from truckroll import logs
    from truckroll.settings.daemon import load_settings

    settings = load_settings(config)
    logs.configure(settings.log.level, settings.log.format)

    from truckroll.service.process import serve

    asyncio.run(serve(settings, lambda: load_settings(config)))
