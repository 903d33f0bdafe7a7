"""Heat's API and engine in one process, since its fake:// transport only connects threads."""

import os
import socketserver
from wsgiref import simple_server

from oslo_service import backend
from sqlalchemy import Engine, event

backend.init_backend(backend.BackendType.THREADING)

from heat.wsgi.api import application  # noqa: E402
from heat.engine.service import EngineService  # noqa: E402
from heat.rpc.api import ENGINE_TOPIC  # noqa: E402


@event.listens_for(Engine, "before_cursor_execute", retval=True)
def take_turns(connection, cursor, statement: str, parameters, context, many: bool) -> tuple:
    """SQLite fails a transaction that reads and then writes beside another, where it makes this kind wait."""
    return "BEGIN IMMEDIATE" if statement == "BEGIN" else statement, parameters


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True
    request_queue_size = 64


server = simple_server.make_server("127.0.0.1", int(os.environ["HEAT_PORT"]), application, Server)
EngineService("rig", ENGINE_TOPIC).start()
server.serve_forever()
