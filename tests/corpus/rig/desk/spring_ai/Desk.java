// Spring AI's ChatClient, streamed, with chat memory and every content switch that Spring AI has. It logs prompts and
// completions, which OpenTelemetry's Logback appender exports. Run it with this folder on the class path.

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.observation.contextpropagation.ObservationThreadLocalAccessor;
import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.instrumentation.logback.appender.v1_0.OpenTelemetryAppender;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.client.advisor.MessageChatMemoryAdvisor;
import org.springframework.ai.chat.memory.ChatMemory;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ApplicationContext;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

@EnableAutoConfiguration
public class Desk {
  static final JsonNode SCENARIO = new JsonMapper().readTree(Path.of(System.getenv("SCENARIO")));
  static final List<JsonNode> CALLS = new ArrayList<>(SCENARIO.findParents("tool"));
  static ApplicationContext beans;

  public record Options(List<String> include, String locale) {}

  public record Line(String reason, int amount_cents) {}

  public record Refund(String order_id, List<Line> lines, @com.fasterxml.jackson.annotation.JsonProperty("notify") boolean tell) {}

  public record Window(int days) {}

  public record Query(List<String> charge_ids, Window window) {}

  public static class DeskTools {
    @Tool(description = "Fetch an order.")
    public JsonNode lookup_order(String order_id, Options options) {
      return answer("lookup_order");
    }

    @Tool(description = "Start a refund.")
    public JsonNode issue_refund(Refund refund) {
      return answer("issue_refund");
    }

    @Tool(description = "Poll a refund.")
    public JsonNode get_refund_status(String refund_id) {
      return answer("get_refund_status");
    }

    @Tool(description = "Ask billing a question.")
    public String billing_specialist(String task) {
      return agent("billing_specialist", new BillingTools()).build().prompt(task).call().content();
    }
  }

  public static class BillingTools {
    @Tool(description = "Search the ledger.")
    public String search_ledger(Query query) {
      return answer("search_ledger").asString();
    }
  }

  static JsonNode answer(String tool) {
    JsonNode call = CALLS.stream().filter(one -> one.get("tool").asString().equals(tool)).findFirst().get();
    CALLS.remove(call);
    return call.get("result");
  }

  static ChatClient.Builder agent(String name, Object tools) {
    String instructions = SCENARIO.get("agents").get(name).get("instructions").asString();
    return beans.getBean(ChatClient.Builder.class).defaultSystem(instructions).defaultTools(tools);
  }

  public static void main(String[] arguments) {
    try (var context = SpringApplication.run(Desk.class)) {
      beans = context;
      OpenTelemetryAppender.install(context.getBean(OpenTelemetry.class));
      var memory = MessageChatMemoryAdvisor.builder(context.getBean(ChatMemory.class)).build();
      ChatClient desk = agent("support_desk", new DeskTools()).defaultAdvisors(memory).build();
      Observation ticket = Observation.createNotStarted("handle_ticket", context.getBean(ObservationRegistry.class));
      ticket.observe(() -> {
        for (JsonNode turn : SCENARIO.get("user_turns")) {
          var request = desk.prompt(turn.asString()).advisors(one -> one.param(ChatMemory.CONVERSATION_ID, "ticket-5521"));
          var chunks = request.stream().content().contextWrite(one -> one.put(ObservationThreadLocalAccessor.KEY, ticket));
          System.out.println(chunks.collect(Collectors.joining()).block());
        }
      });
    }
    System.exit(0);
  }
}
