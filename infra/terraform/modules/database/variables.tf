variable "project" {
  description = "The Google Cloud project."
  type        = string
}

variable "region" {
  description = "Where the instance runs."
  type        = string
}

variable "network" {
  description = "The network that reaches it, from any region."
  type        = string
}

variable "password" {
  description = "The relay user's password."
  type        = string
  sensitive   = true
}

variable "size" {
  description = "The instance's size."
  type        = object({ tier = string, max_connections = number, deletion_protection = bool })
}

variable "needed_connections" {
  description = "The most connections that the fleet's pools can open."
  type        = number
}
