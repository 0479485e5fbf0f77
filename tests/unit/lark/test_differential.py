"""Each command runs twice in the same folder: with the stand-in CLI itself, and through the shim."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.unit.lark.rig import STANDIN

PYTHON38 = Path(__file__).parents[3] / ".tools/python38/bin/python"
FILES = {
    "here/a.txt": "alpha\n",
    "here/b c.txt": "beta\n",
    "here/报告 1.pdf": "报告",
    "here/k=v.txt": "equals",
    "here/empty": "",
    "here/notes.md": "# Notes\n",
    "here/row.json": '{"Name": "值"}',
    "here/logo.png": "png",
    "here/report.pdf": "an older report",
    "here/large.bin": "x" * 3_000_000,
    "here/tree/one.txt": "1",
    "here/tree/deep/er/two.txt": "2",
    "here/patch.json": json.dumps(
        {
            "ops": [
                {"op": "add", "path": "报告 1.pdf"},
                {"op": "set_body", "value": '<img src="../there/far.png">'},
            ]
        }
    ),
    "here/deck.json": json.dumps(['<slide><img src="@./logo.png"/><img src="@../there/far.png"/></slide>']),
    "there/far.png": "far",
    "there/report.pdf": "another report",
}
COMMANDS = r"""
lark-cli --version
lark-cli
lark-cli auth status
lark-cli --profile work calendar +agenda
lark-cli im +nonsense
lark-cli --as bot api GET /open-apis/x
lark-cli api POST /x --data '{"text": "$(id); `id` 你好", "url": "https://example.com/a/../b"}'
lark-cli api POST /x --data - < row.json
cat row.json | lark-cli api POST /x --data=-
lark-cli api POST /x --data @row.json
lark-cli api POST /x --file image=logo.png
lark-cli api POST /x --file "image=$PWD/logo.png"
lark-cli api GET /open-apis/drive/v1/files/boxReport/download
lark-cli api GET /open-apis/drive/v1/files/boxReport/download -o saved.pdf
lark-cli api GET /open-apis/drive/v1/files/boxReport/download -o../there/saved.pdf
lark-cli drive +upload --file a.txt
lark-cli drive --as bot +upload --file './b c.txt'
lark-cli drive +upload --file='报告 1.pdf'
lark-cli drive +upload --file k=v.txt
lark-cli drive +upload --file empty
lark-cli drive +upload --file large.bin
lark-cli drive +upload --file "$PWD/../there/far.png"
lark-cli drive +upload --file link.txt
lark-cli drive +upload --file missing.txt
lark-cli drive +upload --file ../there/missing.txt
lark-cli drive +upload --file tree
lark-cli drive +download --file-token boxReport
lark-cli drive +download --file-token boxReport --output 'out/报告 1.pdf'
lark-cli drive +download --file-token boxReport --output "${PWD%/*}/new/folder/r.pdf"
lark-cli drive +download --file-token boxReport --output a.txt
lark-cli drive +download --file-token boxReport --output large.bin
lark-cli drive +download --file-token boxReport --output ../there/far.png
lark-cli drive +download --file-token boxReport --output large.bin --overwrite
lark-cli drive +download --file-token boxReport --output link.txt --overwrite
lark-cli drive +download --file-token boxReport --output /dev/null --overwrite
lark-cli drive +download --file-token boxMissing --output a.txt --overwrite
mkdir 'q"uote'; cd 'q"uote'; lark-cli drive +download --file-token boxReport --output x
lark-cli docs +media-download --token boxReport --output picture
lark-cli docs +media-download --token boxReport --output report
lark-cli drive +export --token boxReport
lark-cli drive +export --token boxReport --output-dir ../there
lark-cli drive +export --token boxReport --output-dir exports/
lark-cli sheets +export --token boxReport --output-path tree/sheet.xlsx
lark-cli drive +push --local-dir tree --folder-token up
lark-cli drive +push --local-dir "$PWD/tree/" --folder-token up
lark-cli drive +pull --local-dir fresh --folder-token shared
lark-cli drive +pull --local-dir tree --folder-token shared --delete-local
cd tree; lark-cli drive +pull --local-dir . --folder-token shared --delete-local
lark-cli drive +pull --local-dir ../there --folder-token shared --delete-local
lark-cli drive +sync --local-dir tree --folder-token synced
lark-cli docs +create --markdown @notes.md
lark-cli docs +create --markdown "@$PWD/notes.md"
lark-cli docs +create --markdown @@notes.md
lark-cli docs +create --markdown @<(echo piped)
lark-cli docs +update --markdown - <<< '# From a here-string'
lark-cli whiteboard +update --source @notes.md
lark-cli base +table-create --fields @row.json --view @row.json --data-config @row.json --json @row.json
lark-cli im +messages-send --markdown '@/everyone please look'
lark-cli im +messages-send --text $'bytes \xff and\nlines' --image img_v2_key
lark-cli im +messages-send --video large.bin --video-cover logo.png --audio a.txt
lark-cli im +messages-send --image https://example.com/a.png
lark-cli mail +send --attach "a.txt, b c.txt,$PWD/logo.png"
lark-cli mail +send --inline '[{"cid": "a", "file_path": "../there/far.png"}]'
lark-cli mail +send --body '<p>Hi</p><img alt="x" src="./logo.png"><img src="https://example.com/a.png">'
echo '<img src="../there/far.png">' | lark-cli mail +send --body -
lark-cli mail +draft-edit --patch-file patch.json
lark-cli slide +create --slides '["<slide><img src=\"@./logo.png\"/></slide>"]'
lark-cli slides +create --slides @deck.json
lark-cli event +subscribe --max-events 3
lark-cli event +subscribe --max-events 4 --output-dir events --route '^im\.=dir:../there/im/'
lark-cli event consume < /dev/null
lark-cli base +standin-do --say out --warn err --say more --exit 3 2>&1
lark-cli base +standin-do --emit 5000 | head -c 10; echo " ${PIPESTATUS[0]}"
lark-cli base +standin-cat < large.bin | cksum
lark-cli im +list <&-
""".strip().splitlines()
NEEDS_EVERY_MODULE = "cat row.json | lark-cli docs +create --markdown - --json @row.json; " + COMMANDS[27]


def outcome(command, folder, env, remote, api):
    api.files.clear()
    remote("boxReport", b"%PDF \x00\xff report", "report.pdf")
    remote("boxOne", b"newer", "one.txt", "shared")
    remote("boxThree", b"3", "sub/三.txt", "shared")
    remote("boxFour", b"4", "four.txt", "synced")
    shutil.rmtree(folder, ignore_errors=True)
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "here/link.txt").symlink_to("a.txt")
    (folder / "here/large.bin").chmod(0o640)
    options = {"env": env, "cwd": folder / "here", "stdin": subprocess.DEVNULL, "capture_output": True}
    result = subprocess.run(["/bin/bash", "-c", command], timeout=60, **options)
    files = {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}
    return result.returncode, result.stdout, result.stderr, files, dict(api.files)


@pytest.fixture
def compare(rig, tmp_path, remote, api):
    (tmp_path / "lark-cli").symlink_to(STANDIN)
    direct = rig.cli_env | {"PATH": f"{tmp_path}:/usr/bin:/bin"}

    def run(command, **env):
        calls = len(rig.log())
        expected = outcome(command, tmp_path / "sandbox", direct, remote, api)
        assert len(rig.log()) == calls
        assert b"Traceback" not in expected[2]
        assert outcome(command, tmp_path / "sandbox", rig.env | env, remote, api) == expected
        assert len(rig.log()) > calls

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_same_result(compare, command):
    compare(command)


@pytest.mark.parametrize("command", [NEEDS_EVERY_MODULE, *COMMANDS[::9]])
def test_same_result_under_python_38(compare, command):
    assert subprocess.check_output([PYTHON38, "-V"]).startswith(b"Python 3.8.")
    compare(command, DEERFLOW_LARK_BROKER_PYTHON=str(PYTHON38))
