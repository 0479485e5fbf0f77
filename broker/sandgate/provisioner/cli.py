"""`sandgate provisioner`: reads the settings, joins the parts and serves."""

import asyncio
import gc
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import aiohttp
import uvicorn
import uvloop
import yaml
from kubernetes.config import ConfigException
from pydantic import ValidationError

from sandgate.contract.policy import problems
from sandgate.provisioner.api import build_api
from sandgate.provisioner.cluster import Cluster
from sandgate.provisioner.control_api import ControlApi
from sandgate.provisioner.creation import Creator
from sandgate.provisioner.kubernetes_api import cluster_access
from sandgate.provisioner.metrics import Metrics
from sandgate.provisioner.node_agents import NodeAgents
from sandgate.provisioner.pool import Pool
from sandgate.provisioner.reaper import Reaper
from sandgate.provisioner.removal import Remover
from sandgate.provisioner.settings import Settings
from sandgate.provisioner.startup import Startup
from sandgate.provisioner.watcher import Watcher

DRAIN_SECONDS = 30


def provisioner(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "sandgate provisioner",
        description="Serve DeerFlow's sandbox provisioner API.",
        epilog="It reads $SANDGATE_API_KEY, $SANDGATE_EGRESS_URL and, for NodePort, $SANDGATE_NODE_HOST.",
    )
    parser.add_argument(
        "--config", type=Path, default="/etc/sandgate/provisioner.yaml", help="as the chart renders it"
    )
    parser.add_argument("--kubeconfig", help="default: the pod's service account")
    parser.add_argument("--host", default="", help="default: every address")
    parser.add_argument("--port", type=int, default=8002)
    parser.add_argument("--check", action="store_true", help="read the settings, and exit")
    options = parser.parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    try:
        settings = Settings.model_validate(yaml.safe_load(options.config.read_bytes()))
        if options.check:
            return 0
        api_key = required("SANDGATE_API_KEY")
        cluster = Cluster(cluster_access(options.kubeconfig), settings)
    except ValidationError as error:
        sys.exit(f"sandgate provisioner: {options.config}: {problems(error)}")
    except (OSError, yaml.YAMLError, ConfigException) as error:
        sys.exit(f"sandgate provisioner: {error}")
    try:
        uvloop.run(serve(options, settings, cluster, api_key))
    except KeyboardInterrupt:
        return 130
    return 0


def required(variable: str) -> str:
    return os.environ.get(variable, "").strip() or sys.exit(f"sandgate provisioner: {variable} is not set")


async def serve(options: Namespace, settings: Settings, cluster: Cluster, api_key: str) -> None:
    node_host = required("SANDGATE_NODE_HOST") if settings.service_type == "NodePort" else ""
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as http:
        control = None
        if egress := settings.egress:
            control = ControlApi(http, required("SANDGATE_EGRESS_URL"), api_key, egress.address_lease_seconds)
        metrics = Metrics()
        remover = Remover(cluster, control, http)
        watcher = Watcher(cluster, remover)
        startup = Startup(cluster, control, watcher, http)
        agents = NodeAgents(http, required("SANDGATE_POOL_KEY") if settings.pool else "")
        pool = Pool(settings, node_host, cluster, control, startup, watcher, agents, metrics)
        creator = Creator(settings, node_host, cluster, control, remover, startup, watcher, pool, metrics)
        keeping_pool = asyncio.create_task(pool.run())
        sweeping = asyncio.create_task(Reaper(settings, cluster, control, remover, watcher, metrics).run())
        jobs = {"watch on sandbox pods": watcher.start().is_alive, "sweep": lambda: not sweeping.done()}
        server = uvicorn.Config(
            build_api(
                api_key,
                settings.lark_mode,
                cluster,
                control,
                creator,
                startup,
                remover,
                watcher,
                metrics,
                jobs,
            ),
            host=options.host,
            port=options.port,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        # Parsing a list of pods makes many thousands of short-lived objects, none of them in a cycle.
        gc.freeze()
        gc.set_threshold(100_000)
        await uvicorn.Server(server).serve()
        sweeping.cancel()
        keeping_pool.cancel()
