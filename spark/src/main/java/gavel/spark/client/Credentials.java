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
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509ExtendedTrustManager;

/** The contents of a directory from "gavel credentials token". The driver reads them, and sends them with each task. */
public final class Credentials implements Serializable {
  private static final long serialVersionUID = 1;
  /** Shared, because each task has its own copy of the credentials, and connections are reused only within a context. */
  private static final Map<String, SSLContext> CONTEXTS = new ConcurrentHashMap<>();

  private final String authorities;
  private final String token;

  private Credentials(String authorities, String token) {
    this.authorities = authorities;
    this.token = token;
  }

  /** Fails at once if a file is missing or wrong. The error never quotes a file's content. */
  public static Credentials read(Path directory) {
    try {
      Credentials read = new Credentials(text(directory.resolve("ca.crt")), text(directory.resolve("token")));
      if (!read.token.matches("[\\w-]+\\.[\\w-]+\\.[\\w-]+")) {
        throw new IOException("the file token must hold one token, and nothing else");
      }
      read.tls();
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

  SSLContext tls() {
    return CONTEXTS.computeIfAbsent(authorities, Credentials::trusting);
  }

  String authorization() {
    return "Bearer " + token;
  }

  private static SSLContext trusting(String authorities) {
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
      X509ExtendedTrustManager signed = (X509ExtendedTrustManager) managers.getTrustManagers()[0];
      context.init(null, new TrustManager[] {new ServersOnly(signed)}, null);
      return context;
    } catch (GeneralSecurityException | IOException e) {
      throw new IllegalArgumentException("ca.crt: " + e.getMessage(), e);
    }
  }
}
