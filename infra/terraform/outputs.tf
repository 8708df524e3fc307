output "director_url" {
  description = "What hosts and operators connect to."
  value       = module.director.environment.RELAY_PUBLIC_URL
}

output "cells" {
  description = "Each cell's public URL, and the instance group to roll it with."
  value = {
    for id, cell in module.cell : id => { url = cell.environment.RELAY_PUBLIC_URL, zone = local.cells[id].zone, group = cell.group_name }
  }
}

output "address" {
  description = "The load balancer's address."
  value       = module.edge.address
}
