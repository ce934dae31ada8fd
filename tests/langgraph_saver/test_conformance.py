import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

from gitstate.integrations.langgraph import GitStateSaver


def test_langgraphs_own_suite_passes_with_every_optional_capability(store):
    @checkpointer_test(name="GitStateSaver")
    async def saver():
        yield GitStateSaver(store)

    results = asyncio.run(validate(saver)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert all(result.detected and result.passed for result in results)
    assert sum(result.tests_passed for result in results) >= 81
