"""A LangGraph agent whose model never repeats itself and whose tool sends mail, with what each was really asked."""

import itertools
import json

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

USAGE = {"input_tokens": 10, "output_tokens": 3, "total_tokens": 13}


class World:
    def __init__(self):
        self.asked, self.sent, self.receipt = [], [], "queued"
        world, numbers = self, itertools.count()

        class Model(BaseChatModel):
            _llm_type = property(lambda self: "scripted")
            _identifying_params = property(lambda self: {"model_name": "small", "temperature": 0.7})

            def reply(self, messages):
                world.asked.append(messages[-1].content)
                if messages[-1].type == "human" and messages[-1].content.startswith("mail "):
                    to = messages[-1].content.split()[1]
                    return "", [{"name": "send_mail", "args": {"to": to}, "id": f"call_{next(numbers)}"}]
                return f"answer {next(numbers)}", []

            def _generate(self, messages, stop=None, **options):
                text, calls = self.reply(messages)
                message = AIMessage(text, tool_calls=calls, usage_metadata=USAGE)
                return ChatResult(generations=[ChatGeneration(message=message)])

            def _stream(self, messages, stop=None, run_manager=None, **options):
                text, calls = self.reply(messages)
                for piece in (text[:3], text[3:]):
                    yield ChatGenerationChunk(message=AIMessageChunk(piece))
                parts = [{**call, "args": json.dumps(call["args"]), "index": 0} for call in calls]
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=parts, usage_metadata=USAGE))

        @tool
        def send_mail(to: str) -> str:
            """Send an email."""
            world.sent.append(to)
            return world.receipt

        self.model, self.send_mail = Model(), send_mail

    def agent(self, ask=None):
        def agent(state):
            return {"messages": [(ask or self.model.invoke)(state["messages"])]}

        builder = StateGraph(MessagesState).add_node(agent).add_node("tools", ToolNode([self.send_mail]))
        return (
            builder.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
        )
