import os
import re
import subprocess
import sys

import pytest


@pytest.fixture
def serve(run):
    """Starts `crossvqa review` on the run. The process has its link as `url`."""
    servers = []

    def start(*arguments, port=0, **environment):
        command = [sys.executable, "-m", "crossvqa", "review", run, f"--port={port}", *arguments]
        server = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
        )
        servers.append(server)
        server.url = re.search(r"http\S+", server.stdout.readline())[0]
        return server

    yield start
    for server in servers:
        server.kill()
        server.communicate()
