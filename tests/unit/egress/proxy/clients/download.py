import sys
from pathlib import Path

import requests

reply = requests.get(sys.argv[1], timeout=60)
reply.raise_for_status()
Path("greeting").write_bytes(reply.content)
