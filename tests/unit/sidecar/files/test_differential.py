"""Each command runs twice in the same folder: with the CLI itself, and through the shim."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.unit.sidecar.rig import STANDIN, Rig

PYTHON38 = Path(__file__).parents[4] / ".tools/python38/bin/python"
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
    "there/pointer": "tree/deep/er/two.txt",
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
TZ=Asia/Shanghai lark-cli calendar +create --start 2026-03-01T09:00
LARKSUITE_CLI_PROFILE=second lark-cli whoami
lark-cli docs +script --content @notes.md
echo '{"bytes": 1}' > limits.json; lark-cli docs +script --content @notes.md
lark-cli vc +notes --token boxReport; lark-cli vc +notes --token boxOne
lark-cli drive +pull --local-dir half --folder-token broken
lark-cli im +messages-send --text /proc/stat
lark-cli __complete dr
lark-cli base +standin-do --say out --warn err --say more --exit 3 2>&1
lark-cli base +standin-do --emit 5000 | head -c 10; echo " ${PIPESTATUS[0]}"
lark-cli base +standin-cat < large.bin | cksum
lark-cli im +list <&-
""".strip().splitlines()
NEEDS_EVERY_MODULE = "cat row.json | lark-cli docs +create --markdown - --json @row.json; " + COMMANDS[27]


# Other people's programs, which name files in ways of their own.
SCRIPTS = r"""
cat a.txt "b c.txt" ../there/far.png "$PWD/报告 1.pdf" link.txt missing tree
cat "$(cat ../there/pointer)"
for f in a.txt link.txt tree missing; do test -f $f; echo $?; test -L $f; echo $?; test -x $f; echo $?; done
ls -A . tree ../there; echo tree/*/*/*; find . -type f -size +1k; find . -type l; readlink link.txt
stat -c '%n %s %a %F' a.txt link.txt large.bin; pwd; realpath link.txt ../here/tree/..
echo more >> a.txt; echo new >> fresh; cat a.txt fresh
echo over > link.txt; : > notes.md; set -C; echo refused > a.txt
exec 3> open; echo one >&3; cat open; mv open moved; echo two >&3
printf X | dd of=large.bin bs=1 seek=5 conv=notrunc status=none; truncate -s 3 notes.md
sed -i s/alpha/omega/ a.txt; cp -r tree ../there/树; cp large.bin copy
mv a.txt "b c.txt"; mv tree ../there/moved; mv missing x; rm link.txt empty; rmdir ../there
rm -r tree; mkdir x x/y x/y/z; mkdir x; umask; touch x/y/z/file; chmod 751 x/y/z/file
ln a.txt hard; ln -s ../there soft; cat soft/far.png
touch -d 2020-02-02 a.txt; date -r a.txt +%F
""".strip().splitlines()


def outcome(command, folder, env, remote, api):
    api.files.clear()
    remote("boxReport", b"%PDF \x00\xff report", "report.pdf")
    remote("boxOne", b"newer", "one.txt", "shared")
    remote("boxThree", b"3", "sub/三.txt", "shared")
    remote("boxFour", b"4", "four.txt", "synced")
    remote("boxGood", b"good", "a.txt", "broken")
    remote("box/Lost", b"", "b.txt", "broken")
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
def compare(tmp_path, remote, api):
    def run(rig, command, cli=STANDIN, **env):
        (tmp_path / "lark-cli").symlink_to(cli)
        direct, calls = rig.cli_env | {"PATH": f"{tmp_path}:/usr/bin:/bin"}, len(rig.log())
        expected = outcome(command, tmp_path / "sandbox", direct, remote, api)
        assert len(rig.log()) == calls
        assert b"Traceback" not in expected[2]
        code, stdout, stderr, *rest = outcome(command, tmp_path / "sandbox", rig.env | env, remote, api)
        assert (code, stdout, stderr.replace(bytes(cli), bytes(tmp_path / "lark-cli")), *rest) == expected
        assert len(rig.log()) > calls

    return run


@pytest.fixture(scope="module")
def shell_rig(tmp_path_factory, shell_cli):
    env = {"SANDGATE_ALLOW_COMMANDS": "telescope"}
    with Rig(tmp_path_factory.mktemp("rig"), cli=shell_cli, env=env) as rig:
        yield rig


@pytest.mark.parametrize("command", COMMANDS)
def test_same_result(compare, rig, command):
    compare(rig, command)


@pytest.mark.parametrize("script", SCRIPTS)
def test_same_result_with_a_command_and_a_flag_that_sandgate_does_not_know(
    compare, shell_rig, shell_cli, script
):
    compare(shell_rig, f"lark-cli telescope +aim --ephemeris {shlex.quote(script)}", shell_cli)


@pytest.mark.parametrize("command", [NEEDS_EVERY_MODULE, *COMMANDS[::9]])
def test_same_result_under_python_38(compare, rig, command):
    assert subprocess.check_output([PYTHON38, "-V"]).startswith(b"Python 3.8.")
    compare(rig, command, DEERFLOW_LARK_BROKER_PYTHON=str(PYTHON38))
