#!/usr/bin/env bash
# Play the scenario in Codex, and keep its rollouts: codex.sh CODEX OUT_DIR
set -euo pipefail
unset OTEL_SERVICE_NAME
mkdir -p .codex shop
cat > .codex/config.toml <<END
model = "gpt-5.4"
model_provider = "rig"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.rig]
name = "openai"
base_url = "$OPENAI_BASE_URL"
env_key = "OPENAI_API_KEY"

[otel]
log_user_prompt = true
log_agent_responses = true
metrics_exporter = "none"
exporter.otlp-http = { endpoint = "$OTEL_EXPORTER_OTLP_ENDPOINT/v1/logs", protocol = "binary" }
trace_exporter.otlp-http = { endpoint = "$OTEL_EXPORTER_OTLP_ENDPOINT/v1/traces", protocol = "binary" }
END
cd shop
echo "blue kettle: 4" > stock.txt
"$1" exec --skip-git-repo-check "You are the shopkeeper. Is the blue kettle in stock?" < /dev/null || echo "Codex exited with $?." >&2
for rollout in "$HOME"/.codex/sessions/*/*/*/*.jsonl; do sed "s|$HOME|/home/app|g" "$rollout" > "$2/${rollout##*/}"; done
