package gavel.spark.client;

import java.io.IOException;
import java.net.ConnectException;
import java.net.HttpURLConnection;
import java.net.UnknownHostException;
import java.net.http.HttpClient;
import java.net.http.HttpResponse;
import java.net.http.HttpTimeoutException;
import java.nio.channels.UnresolvedAddressException;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.commons.lang3.exception.ExceptionUtils;

/**
 * One request to one server. Any thread may abandon it.
 *
 * <p>An interrupt does not end the wait for it, so a driver that is being stopped can still release its job.
 */
final class Exchange {
  private final String address;
  private final Call call;
  private final CompletableFuture<HttpResponse<byte[]>> response = new CompletableFuture<>();

  /** Starts to send the call. The server has the call's hold plus {@code timeoutMillis} to finish its response. */
  Exchange(String address, Call call, long timeoutMillis) {
    this.address = address;
    this.call = call;
    HttpClient http = HttpClients.of(call.credentials(), call.connectTimeout());
    // sendAsync would deliver the response through the JVM's common pool, which the application may keep busy.
    Future<?> sending = Background.start(() -> {
      try {
        response.complete(http.send(call.to(address), this::readBody));
      } catch (IOException | InterruptedException | RuntimeException e) {
        response.completeExceptionally(e);
      }
    });
    // HttpRequest's own timeout would not cover the body of the response.
    response.orTimeout(call.hold().toMillis() + timeoutMillis, TimeUnit.MILLISECONDS)
        .whenComplete((answer, failure) -> sending.cancel(failure != null));
  }

  private HttpResponse.BodySubscriber<byte[]> readBody(HttpResponse.ResponseInfo head) {
    // A secured server answers plain HTTP with a bare 400 and resets the connection, so the check cannot wait for the body.
    if (head.statusCode() == HttpURLConnection.HTTP_BAD_REQUEST && head.headers().firstValue("Content-Type").isEmpty()
        && call.credentials() == null) {
      response.completeExceptionally(new IOException("HTTP 400, as from a secured server: set spark.gavel.credentials"));
    }
    return HttpResponse.BodySubscribers.ofByteArray();
  }

  String address() {
    return address;
  }

  Call call() {
    return call;
  }

  /** Waits up to {@code millis} for the exchange to end in any way, and returns whether it has. */
  boolean awaitEnd(long millis) {
    return response.handle((answer, failure) -> true).completeOnTimeout(false, millis, TimeUnit.MILLISECONDS).join();
  }

  HttpResponse<byte[]> awaitResponse() throws IOException {
    try {
      return response.join();
    } catch (CancellationException e) {
      throw new IOException("another server leads now", e);
    } catch (CompletionException e) {
      throw explain(e.getCause());
    }
  }

  /** Adds a message to a timeout or a failure to connect, which come with none. */
  private IOException explain(Throwable failure) {
    if (failure instanceof TimeoutException) {
      return new HttpTimeoutException("Read timed out");
    }
    if (failure instanceof ConnectException && failure.getMessage() == null) {
      return ExceptionUtils.getRootCause(failure) instanceof UnresolvedAddressException
          ? new UnknownHostException(address) : new ConnectException("Connection refused, or no route to the host");
    }
    return failure instanceof IOException explained ? explained : new IOException(failure);
  }

  /** Ends the exchange at once, unless its response has arrived. The server sees the connection close. */
  void abandon() {
    response.cancel(true);
  }

  boolean isAbandoned() {
    return response.isCancelled();
  }

  /** Whether the exchange failed on a connection that had been made, and not by a timeout. */
  boolean hasBroken() {
    return response.handle((answer, failure) -> failure instanceof IOException
        && !(failure instanceof ConnectException || failure instanceof HttpTimeoutException)).getNow(false);
  }
}
