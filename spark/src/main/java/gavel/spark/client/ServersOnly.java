package gavel.spark.client;

import java.net.Socket;
import java.security.cert.CertificateException;
import java.security.cert.X509Certificate;
import java.util.Collection;
import java.util.List;
import javax.net.ssl.SSLEngine;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.X509ExtendedTrustManager;

/**
 * Trusts only a certificate for the name that all Gavel servers share, at any address.
 * The authority may have signed certificates for others too.
 */
final class ServersOnly extends X509ExtendedTrustManager {
  private static final int DNS_NAME = 2;
  private static final String SERVER_NAME = "server.gavel";

  private final X509ExtendedTrustManager signed;

  ServersOnly(X509ExtendedTrustManager signed) {
    this.signed = signed;
  }

  @Override
  public void checkServerTrusted(X509Certificate[] chain, String type, SSLEngine engine) throws CertificateException {
    // HttpClient requires that the certificate name the address.
    // Only that check is turned off, and the check of SERVER_NAME below replaces it.
    SSLParameters parameters = engine.getSSLParameters();
    parameters.setEndpointIdentificationAlgorithm("");
    engine.setSSLParameters(parameters);
    signed.checkServerTrusted(chain, type, engine);
    Collection<List<?>> names = chain[0].getSubjectAlternativeNames();
    if (names == null || !names.contains(List.of(DNS_NAME, SERVER_NAME))) {
      throw new CertificateException("the certificate is not for " + SERVER_NAME);
    }
  }

  @Override
  public void checkServerTrusted(X509Certificate[] chain, String type, Socket socket) throws CertificateException {
    checkServerTrusted(chain, type);
  }

  @Override
  public void checkServerTrusted(X509Certificate[] chain, String type) throws CertificateException {
    throw new CertificateException("only a connection of HttpClient can be checked");
  }

  @Override
  public void checkClientTrusted(X509Certificate[] chain, String type, SSLEngine engine) throws CertificateException {
    checkClientTrusted(chain, type);
  }

  @Override
  public void checkClientTrusted(X509Certificate[] chain, String type, Socket socket) throws CertificateException {
    checkClientTrusted(chain, type);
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
