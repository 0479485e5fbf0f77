#!/bin/sh
# Built-ins only, so that it works with an empty PATH.
shim=@SHIM@
for python in "${DEERFLOW_LARK_BROKER_PYTHON:-python3}" "${DEERFLOW_LARK_BROKER_PYTHON:-python}"; do
  command -v "$python" >/dev/null 2>&1 && exec "$python" -IS "$shim" "$@"
done
echo "lark-cli: found no Python; set DEERFLOW_LARK_BROKER_PYTHON to the path of Python 3.8 or later" >&2
exit 127
