// Adds up the orders' totals. Java has no JSON parser, so it asks for one value at a time, as text. Needs Java 17.
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;

public class Invoice {
    public static void main(String[] arguments) throws IOException {
        long cents = 0;
        int orders = 0;
        for (String total; (total = get("/inputs/totals/" + orders + "/cents")) != null; orders++) {
            cents += Long.parseLong(total);
        }
        if (orders == 0) {
            ask("POST", "/fail", "text/plain", "There is nothing to bill.");
            return;
        }
        String host = get("/connections/billing/host");
        if (host != null) {
            // The log shows *** for the password.
            System.out.println("Would log in to " + host + " with " + get("/connections/billing/password"));
        }
        ask("PUT", "/xcoms/title", "text/plain", "Invoice for " + get("/context/params/customer"));
        ask("PUT", "/result", "application/json", "{\"orders\": " + orders + ", \"cents\": " + cents + "}");
    }

    static String get(String path) throws IOException {
        return ask("GET", path, "text/plain", "");
    }

    /** The answer's text, or null if there is no such value. This is all the client that a Java task needs. */
    static String ask(String method, String path, String type, String body) throws IOException {
        String request = method + " " + path + " HTTP/1.0\r\n"
                + "Authorization: Bearer " + System.getenv("RAYFLOW_TASK_TOKEN") + "\r\n"
                + "Accept: text/plain\r\nContent-Type: " + type + "\r\n"
                + "Content-Length: " + body.getBytes(UTF_8).length + "\r\n\r\n" + body;
        try (var socket = SocketChannel.open(UnixDomainSocketAddress.of(System.getenv("RAYFLOW_TASK_SOCKET")))) {
            Channels.newOutputStream(socket).write(request.getBytes(UTF_8));
            String[] answer = new String(Channels.newInputStream(socket).readAllBytes(), UTF_8).split("\r\n\r\n", 2);
            return switch (answer[0].split(" ")[1]) {
                case "200", "204" -> answer[1];
                case "404" -> null;
                default -> throw new IOException(method + " " + path + ": " + answer[1]);
            };
        }
    }
}
