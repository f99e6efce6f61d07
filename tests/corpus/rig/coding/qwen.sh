#!/usr/bin/env bash
# Play the scenario in Qwen Code, and keep its transcripts: qwen.sh QWEN OUT_DIR
set -euo pipefail
unset OTEL_SERVICE_NAME OTEL_EXPORTER_OTLP_ENDPOINT
mkdir -p .qwen/agents shop
cat > .qwen/settings.json <<END
{
  "general": {"enableAutoUpdate": false},
  "privacy": {"usageStatisticsEnabled": false},
  "memory": {"enableManagedAutoMemory": false},
  "security": {"auth": {"selectedType": "openai"}}
}
END
cat > .qwen/agents/counter.md <<END
---
name: counter
description: Counts the stock.
tools: [run_shell_command]
---
You are the counter. Read stock.txt.
END
cd shop
echo "blue kettle: 4" > stock.txt
"$1" --yolo --model qwen3-coder-plus --prompt "You are the shopkeeper. Is the blue kettle in stock?" < /dev/null
cd "$HOME"/.qwen/projects/*
find chats subagents -type f \( -name '*.jsonl' -o -name '*.meta.json' \) 2> /dev/null | while read -r file; do
    mkdir -p "$2/${file%/*}"
    sed "s|$HOME|/home/app|g" "$file" > "$2/$file"
done
