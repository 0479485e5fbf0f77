#!/usr/bin/env -S python3 -IS
"""`sandgate` in the images. Isolated mode keeps the environment off the import path."""

import sys

sys.path.append("/opt/sandgate")

from sandgate.cli import main

sys.exit(main())
