<configuration>
  <include resource="org/springframework/boot/logging/logback/base.xml"/>
  <appender name="OTLP" class="io.opentelemetry.instrumentation.logback.appender.v1_0.OpenTelemetryAppender"/>
  <logger name="org.springframework.ai" level="INFO">
    <appender-ref ref="OTLP"/>
  </logger>
</configuration>
