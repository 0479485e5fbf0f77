#!/bin/sh
# A stand-in for lark-cli that adds as little time of its own as it can.
case $2 in
  +print) exec cat "${0%/*}/$3" ;;
  +upload) : <"$4" ;;
  +download) exec cp "${0%/*}/$3" "$5" ;;
esac
