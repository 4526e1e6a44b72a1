"""`ball_detector live`."""

from __future__ import annotations

from argparse import Namespace

from ball_detector.models.repository import ModelRepository, get_models_root
from ball_detector.web.server import Server
from ball_detector.web.simulated_backend import SimulatedBackend


def run(arguments: Namespace) -> None:
    """Serve the page on the rendered scene until Ctrl-C."""
    # A separate directory keeps the rendered colours apart from a real camera's.
    backend = SimulatedBackend(
        ModelRepository(root=get_models_root().with_name("ball_detector_live"))
    )
    server = Server(backend, arguments.host, arguments.port)
    try:
        print(server.format_address(), flush=True)
        backend.run()
    except KeyboardInterrupt:  # this is the normal way to stop it
        pass
    finally:
        server.close()
