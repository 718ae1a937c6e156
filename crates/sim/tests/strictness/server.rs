//! The loopback server, STS and instance metadata.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use evenkeel_sim::{ASSUMED_ROLE_KEY, Match, Server};

use crate::world::World;

async fn serve(world: &World) -> Server {
    world.sim.serve(([127, 0, 0, 1], 0).into()).await.unwrap()
}

/// Everything the server sends before it closes the connection.
async fn exchange(server: &Server, line: &str, headers: &str, body: &str) -> String {
    let length = body.len();
    let request = format!(
        "{line} HTTP/1.1\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n{body}"
    );
    let mut stream = TcpStream::connect(server.address()).unwrap();
    let talk = move || {
        let mut reply = String::new();
        stream
            .write_all(request.as_bytes())
            .and_then(|()| stream.read_to_string(&mut reply))
            .unwrap();
        reply
    };
    tokio::task::spawn_blocking(talk).await.unwrap()
}

#[tokio::test]
async fn a_lost_reply_closes_the_connection_without_a_byte() {
    let world = World::new();
    let server = serve(&world).await;
    world.sim.lose_reply(Match::any());
    let body =
        format!("Action=CreateSecurityGroup&Version=2016-11-15&{}", world.group_params("web"));
    assert_eq!(exchange(&server, "POST /", "", &body).await, "");
    assert!(
        exchange(&server, "POST /", "", &body)
            .await
            .contains("<Code>InvalidGroup.Duplicate</Code>")
    );
}

#[tokio::test]
async fn assuming_a_role_logs_its_source_headers() {
    let world = World::new();
    let body = "Action=AssumeRole&Version=2011-06-15&RoleArn=arn:aws:iam::123456789012:role/ccm&RoleSessionName=test";
    let headers = "x-amz-source-account: 123456789012\r\nx-amz-source-arn: arn:cluster\r\n";
    assert!(
        exchange(&serve(&world).await, "POST /", headers, body).await.contains(ASSUMED_ROLE_KEY)
    );
    let call = &world.sim.calls()[0];
    assert_eq!(call.source_account.as_deref(), Some("123456789012"));
    assert_eq!(call.source_arn.as_deref(), Some("arn:cluster"));
}

#[tokio::test]
async fn metadata_describes_the_named_instance_and_is_counted() {
    let world = World::new();
    let server = serve(&world).await;
    let instance = world.sim.add_instance(world.account.node(0)).unwrap();
    let get_vpc = format!("GET /latest/meta-data/network/interfaces/macs/{}/vpc-id", instance.mac);
    assert!(exchange(&server, &get_vpc, "", "").await.starts_with("HTTP/1.1 404"));

    world.sim.serve_metadata_of(&instance.id);
    let reply = exchange(
        &server,
        "PUT /latest/api/token",
        "x-aws-ec2-metadata-token-ttl-seconds: 60\r\n",
        "",
    )
    .await;
    let token = format!("x-aws-ec2-metadata-token: {}\r\n", reply.lines().last().unwrap());
    for headers in ["", &token] {
        assert!(exchange(&server, &get_vpc, headers, "").await.ends_with(&world.account.vpc_id));
    }
    assert_eq!((world.sim.metadata_requests(), world.sim.call_count()), (4, 0));
}
