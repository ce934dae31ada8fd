import world
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, DeferredToolResults, RunContext

agent = Agent("openai-chat:gpt-test", output_type=[str, DeferredToolRequests])


@agent.tool
def send_email(context: RunContext, to: str):
    """Send the plan."""
    if not context.tool_call_approved:
        raise ApprovalRequired(metadata={"to": to})
    return world.send(to)


result = agent.run_sync(world.PROMPT)
[question] = result.output.approvals
print("asked:", question.tool_name, list(result.output.metadata.values()))
answers = DeferredToolResults(approvals={question.tool_call_id: True})
print(agent.run_sync(message_history=result.all_messages(), deferred_tool_results=answers).output)
