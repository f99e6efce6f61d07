#!/usr/bin/env bash
# Play the scenario in Gemini CLI: gemini.sh GEMINI [TRACES], where TRACES is true or false
set -euo pipefail
unset OTEL_SERVICE_NAME GOOGLE_API_KEY
mkdir -p .gemini/agents shop
cat > .gemini/settings.json <<END
{
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
  "privacy": {"usageStatisticsEnabled": false},
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "telemetry": {
    "enabled": true, "traces": ${2:-true}, "logPrompts": true,
    "target": "local", "otlpProtocol": "http", "otlpEndpoint": "$OTEL_EXPORTER_OTLP_ENDPOINT"
  }
}
END
cat > .gemini/agents/counter.md <<END
---
name: counter
description: Counts the stock.
tools: [run_shell_command]
---
You are the counter. Read stock.txt.
END
cd shop
echo "blue kettle: 4" > stock.txt
echo "{\"$PWD\": \"TRUST_FOLDER\"}" > ../.gemini/trustedFolders.json
GEMINI_API_KEY=unused "$1" --yolo --model gemini-2.5-pro --prompt "You are the shopkeeper. Is the blue kettle in stock?" < /dev/null
