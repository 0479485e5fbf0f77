"""A list uses what the watch has shown, which can be behind. The cluster here is a stand-in."""

from sandgate.provisioner.sandbox import ANSWERED, ID_LABEL, URL, Sandbox
from sandgate.provisioner.watcher import Seen, Watcher


def sandbox(name, version, **metadata):
    annotations = {URL: "http://sandbox.example.com", ANSWERED: "true"}
    metadata |= {"name": name, "uid": name, "resourceVersion": version, "creationTimestamp": "2027-01-01"}
    return Sandbox(
        {"metadata": metadata | {"labels": {ID_LABEL: name}, "annotations": annotations}, "status": {}}
    )


class StandInCluster:
    def __init__(self, pods):
        self.pods, self.whole_lists = pods, 0

    async def versions(self):
        return [(each.uid, each.version) for each in self.pods]

    async def sandboxes(self):
        self.whole_lists += 1
        return self.pods


async def listed(shown, now):
    watcher = Watcher(cluster := StandInCluster(now), None)
    watcher.seen = {each.uid: Seen.of(each) for each in shown}
    return [each["sandbox_id"] for each in await watcher.usable_sandboxes()], cluster.whole_lists


async def test_a_list_is_current_however_far_the_watch_is_behind():
    a, b, ending = sandbox("a", "1"), sandbox("b", "2"), sandbox("b", "3", deletionTimestamp="2027-01-02")
    assert await listed([a, b], now=[a, b]) == (["a", "b"], 0)
    assert await listed([a, b], now=[a]) == (["a"], 0)
    assert await listed([a, b], now=[a, ending]) == (["a"], 1)
    assert await listed([a], now=[a, b]) == (["a", "b"], 1)
