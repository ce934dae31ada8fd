import pytest

from support import desk


@pytest.fixture
def lost(store, model):
    """A run in which `classify` answered wrongly, as it will not do again."""
    desk.sent.clear()
    model.respond = desk.Desk(classify=[True])
    return desk.desk.start(store, "lost", {"goal": "My money back, please."})
