"""A pydantic-ai agent that knows nothing of Turnscope, with the stock OpenTelemetry set-up.

Start `turnscope serve --mode charge_card=write --mode send_email=write`, then run this.
The model is scripted: it asks for a charge and an email at once, and the charge fails.
"""

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
Agent.instrument_all()


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    if len(messages) > 1:
        return ModelResponse([TextPart("Your seat is booked.")])
    charge = ToolCallPart("charge_card", {"cents": 9900})
    return ModelResponse([charge, ToolCallPart("send_email", {"to": "traveller@example.com"})])


agent = Agent(FunctionModel(scripted))


@agent.tool_plain
async def charge_card(cents: int) -> str:
    raise ModelRetry("card declined")


@agent.tool_plain
async def send_email(to: str) -> str:
    return "sent"


if __name__ == "__main__":
    print(agent.run_sync("Book seat 12A.").output)
