# A config of one's own, for items made with detail=agents. `run.py --detail agents` uses it.
annotation_task_name: Sub-agent review
task_dir: .
output_annotation_dir: labels
base_css: style.css
require_password: false
data_directory: inbox
data_files: [labelled.jsonl]
watch_data_directory: true
watch_poll_interval: 1
item_properties: {id_key: id, text_key: task_description}
trace_ingestion: {enabled: true, api_key: CHANGE-ME}

instance_display:
  fields:
    - {key: conversation, type: agent_trace, label: Run, display_options: {resizable: false}}

annotation_schemes:
  - name: sub_agent_turn
    annotation_type: radio
    description: Does this turn serve the sub-agent's task?
    labels: [helps, harmless, hurts]
    turn_level: true
    turn_binding: {field: conversation, runs: [run-researcher, run-booker]}
