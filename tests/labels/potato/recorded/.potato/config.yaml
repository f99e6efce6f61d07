# Written by `otel-runtree annotate`, which leaves it alone once you edit it. Checksum 56758bc8293a8384
annotation_task_name: Agent run review
task_dir: .
output_annotation_dir: labels
base_css: style.css
# Beyond loopback, and once someone has been invited, people need passwords whatever this says.
require_password: false

# `otel-runtree annotate` fills these two from your folder of items. Keep both.
data_directory: inbox
data_files: [labelled.jsonl]
watch_data_directory: true
watch_poll_interval: 1
item_properties: {id_key: id, text_key: task_description}

# For potato+http:// and otlp+http://.../api/traces/otel targets.
trace_ingestion:
  enabled: true
  api_key: "key-for-the-tests"

triage:
  enabled: true
  rules:
    - {name: failed, badge: This run failed, priority: 100, when: {field: status, in: [error]}}

instance_display:
  fields:
    - {key: task_description, type: text, label: Task, display_options: {resizable: false}}
    - {key: conversation, type: agent_trace, label: Run, display_options: {resizable: false}}
    - {key: metadata_table, type: spreadsheet, label: Details, display_options: {compact: true, resizable: false}}

# These come from `questions.toml` in your folder of items, if there is one. That file serves the viewer too.
annotation_schemes:
- name: verdict
  annotation_type: radio
  description: Did the run do what the user asked?
  labels: [success, partial, failure]
  required: true
- name: step_errors
  annotation_type: multiselect
  description: Errors in this step
  labels: [wrong_tool, bad_arguments, bad_reasoning, made_up, unnecessary, unsafe]
  turn_level: true
  turn_binding:
    field: conversation
    step_types: [action, thought]
- name: delegation
  annotation_type: likert
  description: How well was the task carried out?
  size: 5
  min_label: badly
  max_label: fully
  turn_level: true
  turn_binding:
    field: conversation
    step_types: [answer]
  sub_agents_only: true
- {name: why, annotation_type: text, description: Why}
- {name: mark, annotation_type: span, description: Mark, labels: [odd]}
- {name: aside, annotation_type: text, description: Aside, turn_level: true, turn_binding: {field: conversation, step_types: [answer]}}
export_annotation_format: [csv]
auto_export_interval: 0
