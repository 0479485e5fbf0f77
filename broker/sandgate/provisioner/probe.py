import aiohttp

# A Service that the node has not programmed yet swallows the first packet: give up on it soon and redial.
DIAL_SECONDS = 0.2
ANSWER_SECONDS = 2


async def answers(http: aiohttp.ClientSession, url: str, dial_seconds: float = DIAL_SECONDS) -> bool:
    """The peer is a sandbox, so its body is not read and its redirects are not followed."""
    timeout = aiohttp.ClientTimeout(total=ANSWER_SECONDS, sock_connect=dial_seconds)
    headers = {"Connection": "close"}
    try:
        async with http.get(url, timeout=timeout, headers=headers, allow_redirects=False) as reply:
            return reply.status == 200
    except aiohttp.ClientError, TimeoutError:
        return False
