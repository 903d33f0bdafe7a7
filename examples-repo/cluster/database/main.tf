variable "name" {
  type = string
}

resource "random_password" "owner" {
  length  = 24
  special = false
}

# Stands where your cloud's database resource would.
resource "terraform_data" "server" {
  input = "${var.name}.db.internal"
}

output "host" {
  value = terraform_data.server.output
}

output "password" {
  value     = random_password.owner.result
  sensitive = true
}
