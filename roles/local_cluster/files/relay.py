"""Joins listening sockets inherited from the host's loopback to the same ports inside the node."""

import asyncio
import socket
import sys
from contextlib import closing, suppress


async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink):
        while data := await source.read(1 << 20):
            sink.write(data)
            await sink.drain()


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        inner_reader, inner_writer = await asyncio.open_connection(*writer.get_extra_info("sockname"))
        for side in (writer, inner_writer):
            side.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer), return_exceptions=True)


async def main() -> None:
    servers = [await asyncio.start_server(relay, sock=socket.socket(fileno=int(fd))) for fd in sys.argv[1:]]
    await asyncio.gather(*(server.serve_forever() for server in servers))


if __name__ == "__main__":
    asyncio.run(main())
