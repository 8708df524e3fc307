package edge

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

const throwAwayLife = 90 * 24 * time.Hour

// A CA is a throw-away certificate authority for local fleets and tests. Its
// key never leaves memory, so trusting it ends in effect with the process.
type CA struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// TLSFiles are the paths that WriteFiles wrote.
type TLSFiles struct{ CA, Cert, Key string }

// NewCA makes an authority.
func NewCA() (*CA, error) {
	certificate, key, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Relay throw-away CA"}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil)
	if err != nil {
		return nil, fmt.Errorf("make CA: %w", err)
	}
	return &CA{certificate: certificate, key: key}, nil
}

// Pool trusts this authority alone.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.certificate)
	return pool
}

// WriteFiles writes the authority's certificate into dir, with a new server
// pair for localhost, 127.0.0.1 and ::1.
func (ca *CA) WriteFiles(dir string) (TLSFiles, error) {
	certificate, key, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "localhost"}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}, ca)
	if err != nil {
		return TLSFiles{}, fmt.Errorf("issue certificate: %w", err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return TLSFiles{}, fmt.Errorf("encode TLS key: %w", err)
	}
	files := TLSFiles{CA: filepath.Join(dir, "ca.pem"), Cert: filepath.Join(dir, "tls-cert.pem"), Key: filepath.Join(dir, "tls-key.pem")}
	return files, errors.Join(
		writePEM(files.CA, "CERTIFICATE", ca.certificate.Raw),
		writePEM(files.Cert, "CERTIFICATE", certificate.Raw),
		writePEM(files.Key, "PRIVATE KEY", keyDER),
	)
}

// issue signs template under a new key: by ca, or by itself if ca is nil.
func issue(template *x509.Certificate, ca *CA) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(throwAwayLife)
	if ca == nil {
		ca = &CA{certificate: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.certificate, &key.PublicKey, ca.key)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return certificate, key, err
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}
