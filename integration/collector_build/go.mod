module otelcol

go 1.26

require (
	github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter v0.166.0
	github.com/open-telemetry/opentelemetry-collector-contrib/exporter/loadbalancingexporter v0.166.0
	github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage v0.166.0
	github.com/open-telemetry/opentelemetry-collector-contrib/processor/filterprocessor v0.166.0
	github.com/open-telemetry/opentelemetry-collector-contrib/processor/transformprocessor v0.166.0
	go.opentelemetry.io/collector/component v1.72.0
	go.opentelemetry.io/collector/confmap v1.72.0
	go.opentelemetry.io/collector/confmap/provider/envprovider v1.72.0
	go.opentelemetry.io/collector/confmap/provider/fileprovider v1.72.0
	go.opentelemetry.io/collector/confmap/provider/yamlprovider v1.72.0
	go.opentelemetry.io/collector/exporter/otlpexporter v0.166.0
	go.opentelemetry.io/collector/exporter/otlphttpexporter v0.166.0
	go.opentelemetry.io/collector/otelcol v0.166.0
	go.opentelemetry.io/collector/processor/memorylimiterprocessor v0.166.0
	go.opentelemetry.io/collector/receiver/otlpreceiver v0.166.0
	go.opentelemetry.io/collector/service v0.166.0
)
