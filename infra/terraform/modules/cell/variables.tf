variable "project" {
  description = "The Google Cloud project."
  type        = string
}

variable "id" {
  description = "The cell's id."
  type        = string
}

variable "zone" {
  description = "Where its VM runs."
  type        = string
}

variable "machine_type" {
  description = "The VM's size."
  type        = string
}

variable "image" {
  description = "The relay's image."
  type        = string
}

variable "port" {
  description = "The port that the cell listens on."
  type        = number
}

variable "private_port" {
  description = "The port of /metrics and pprof."
  type        = number
}

variable "drain_seconds" {
  description = "How long the cell drains after SIGTERM."
  type        = number
}

variable "subnetwork" {
  description = "Its region's subnet."
  type        = string
}

variable "service_account" {
  description = "The cells' identity."
  type        = string
}

variable "secrets" {
  description = "The Secret Manager versions of database-url and fleet-key."
  type        = map(object({ id = string, version = string }))
}

variable "environment" {
  description = "Settings that are not secret."
  type        = map(string)
}
