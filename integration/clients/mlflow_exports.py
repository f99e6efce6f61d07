"""Records a rated chat turn with MLflow's SDK, and saves all traces in each of the ways that MLflow's users do.

The arguments are the server's URL and a folder.
"""

import sys
from pathlib import Path
from urllib.request import urlopen

import mlflow

url, folder = sys.argv[1], Path(sys.argv[2])
mlflow.set_tracking_uri(url)


@mlflow.trace(span_type="CHAT_MODEL")
def model(messages):
    usage = {"input_tokens": 11, "output_tokens": 3, "total_tokens": 14}
    mlflow.get_current_active_span().set_attribute("mlflow.chat.tokenUsage", usage)
    return {"choices": [{"message": {"role": "assistant", "content": "Four are left."}}]}


@mlflow.trace(span_type="AGENT")
def clerk(question):
    mlflow.update_current_trace(metadata={"mlflow.trace.session": "chat-7", "mlflow.trace.user": "user-3"})
    return model([{"role": "user", "content": question}])["choices"][0]["message"]["content"]


clerk("Is the kettle in stock?")
mlflow.flush_trace_async_logging()
mlflow.log_feedback(trace_id=mlflow.get_last_active_trace_id(), name="helpful", value=0.5, rationale="Terse.")

traces = mlflow.search_traces(locations=["0"], return_type="list")
(folder / "to_json.jsonl").write_text("".join(trace.to_json() + "\n" for trace in traces), "utf-8")
replies = (urlopen(f"{url}/api/3.0/mlflow/traces/get?trace_id={trace.info.trace_id}").read() for trace in traces)
(folder / "rest.json").write_bytes(b"\n".join(replies))
frame = mlflow.search_traces(locations=["0"])
frame.to_csv(folder / "frame.csv")
frame.to_json(folder / "frame.json", orient="records")
