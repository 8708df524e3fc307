variable "project" {
  description = "The Google Cloud project."
  type        = string
}

variable "cell_ids" {
  description = "The cells that must keep reporting."
  type        = list(string)
}

variable "notification_channels" {
  description = "The channels that alerts go to."
  type        = list(string)
}

variable "repository_url" {
  description = "The URL under which docs/operations.md can be read."
  type        = string
}
