"""Writes the dashboards' JSON into the folder that it is given."""

import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from isolation_board import isolation
from passes_board import passes
from proxies_board import proxies
from service_board import service

if __name__ == "__main__":
    encoder = JSONEncoder(indent=1, sort_keys=True)
    for make in (passes, proxies, service, isolation):
        Path(sys.argv[1], f"{make.__name__}.json").write_text(encoder.encode(make()) + "\n")
