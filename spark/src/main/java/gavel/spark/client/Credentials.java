package gavel.spark.client;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.Serializable;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import javax.net.ssl.HostnameVerifier;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocketFactory;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;

/** A directory from "gavel credentials token", as the driver read it. It goes to the executors with each task. */
public final class Credentials implements Serializable {
  private static final long serialVersionUID = 1;
  private static final int DNS_NAME = 2;
  private static final String SERVER_NAME = "server.gavel";
  /** A server is known by {@link #SERVER_NAME}, at any address. */
  private static final HostnameVerifier ANY_ADDRESS = (host, session) -> true;
  /** Java reuses a connection only under the same factory. */
  private static final Map<String, SSLSocketFactory> FACTORIES = new ConcurrentHashMap<>();

  private final String authorities;
  private final String token;

  private Credentials(String authorities, String token) {
    this.authorities = authorities;
    this.token = token;
  }

  /** Fails at once if a file is missing or wrong, and never quotes one. */
  public static Credentials read(Path directory) {
    try {
      Credentials read = new Credentials(text(directory.resolve("ca.crt")), text(directory.resolve("token")));
      if (!read.token.matches("[\\w-]+\\.[\\w-]+\\.[\\w-]+")) {
        throw new IOException("the file token must hold one token, and nothing else");
      }
      FACTORIES.computeIfAbsent(read.authorities, Credentials::trusting);
      return read;
    } catch (IOException | IllegalArgumentException e) {
      throw new IllegalArgumentException("Gavel's credentials in " + directory + " cannot be used: " + e, e);
    }
  }

  private static String text(Path file) throws IOException {
    byte[] bytes = Files.readAllBytes(file);
    boolean wide = bytes.length > 0 && (bytes[0] & 0xFE) == 0xFE;
    return new String(bytes, wide ? StandardCharsets.UTF_16 : StandardCharsets.UTF_8).lines()
        .map(line -> line.replaceAll("\uFEFF|#.*", "").strip()).filter(line -> !line.isEmpty())
        .collect(Collectors.joining("\n"));
  }

  void secure(HttpsURLConnection https) {
    https.setSSLSocketFactory(FACTORIES.computeIfAbsent(authorities, Credentials::trusting));
    https.setHostnameVerifier(ANY_ADDRESS);
    https.setRequestProperty("Authorization", "Bearer " + token);
  }

  private static SSLSocketFactory trusting(String authorities) {
    try {
      KeyStore roots = KeyStore.getInstance("PKCS12");
      roots.load(null, null);
      for (Certificate root : CertificateFactory.getInstance("X.509")
          .generateCertificates(new ByteArrayInputStream(authorities.getBytes(StandardCharsets.UTF_8)))) {
        roots.setCertificateEntry(String.valueOf(roots.size()), root);
      }
      if (roots.size() == 0) {
        throw new CertificateException("it has no certificate");
      }
      TrustManagerFactory managers = TrustManagerFactory.getInstance("PKIX");
      managers.init(roots);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, new TrustManager[] {new ServersOnly((X509TrustManager) managers.getTrustManagers()[0])}, null);
      return context.getSocketFactory();
    } catch (GeneralSecurityException | IOException e) {
      throw new IllegalArgumentException("ca.crt: " + e.getMessage(), e);
    }
  }

  /** The authority may have signed other certificates than the servers'. */
  private record ServersOnly(X509TrustManager signed) implements X509TrustManager {
    @Override
    public void checkServerTrusted(X509Certificate[] chain, String type) throws CertificateException {
      signed.checkServerTrusted(chain, type);
      Collection<List<?>> names = chain[0].getSubjectAlternativeNames();
      if (names == null || !names.contains(List.of(DNS_NAME, SERVER_NAME))) {
        throw new CertificateException("the certificate is not for " + SERVER_NAME);
      }
    }

    @Override
    public void checkClientTrusted(X509Certificate[] chain, String type) throws CertificateException {
      throw new CertificateException("this end is a client");
    }

    @Override
    public X509Certificate[] getAcceptedIssuers() {
      return signed.getAcceptedIssuers();
    }
  }
}
