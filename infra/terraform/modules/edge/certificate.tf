# One authorization proves both the domain and its wildcard.
resource "google_certificate_manager_dns_authorization" "fleet" {
  project = var.project
  name    = "relay"
  domain  = var.domain
}

resource "google_dns_record_set" "authorization" {
  project      = var.project
  managed_zone = var.dns_zone
  name         = "_acme-challenge.${var.domain}."
  type         = "CNAME"
  ttl          = 300
  rrdatas      = google_certificate_manager_dns_authorization.fleet.dns_resource_record[*].data
}

resource "google_certificate_manager_certificate" "fleet" {
  project = var.project
  name    = "relay"

  managed {
    domains            = [var.domain, "*.${var.domain}"]
    dns_authorizations = [google_certificate_manager_dns_authorization.fleet.id]
  }
}

resource "google_certificate_manager_certificate_map" "fleet" {
  project = var.project
  name    = "relay"
}

resource "google_certificate_manager_certificate_map_entry" "fleet" {
  project      = var.project
  name         = "relay"
  map          = google_certificate_manager_certificate_map.fleet.name
  certificates = [google_certificate_manager_certificate.fleet.id]
  matcher      = "PRIMARY"
}
